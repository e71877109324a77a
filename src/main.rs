use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use nearside::{
    app,
    config::{Cli, ConfigError, Settings, Subcommand},
    telemetry,
};

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("nearside: {error}");
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> Result<ExitCode, Box<dyn Error>> {
    match cli.command {
        None => {
            let settings = settings(&cli)?;
            if let Err(error) = app::run(cli, &settings) {
                tracing::error!("{error}");
                return Ok(ExitCode::FAILURE);
            }
        }
        Some(Subcommand::Check) => {
            let settings = settings(&cli)?;
            app::check(&settings)?;
            print(format!("{settings:#?}\nThe settings are valid.\n").as_bytes())?;
        }
        Some(Subcommand::Doctor) => {
            let report = app::examine(&Settings::load(&cli)?)?;
            print(report.to_string().as_bytes())?;
            if !report.is_healthy() {
                return Ok(ExitCode::FAILURE);
            }
        }
        Some(Subcommand::Health) => app::ask_health(cli.admin_address()?)?,
        Some(Subcommand::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nearside", &mut script);
            print(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn settings(cli: &Cli) -> Result<Settings, ConfigError> {
    Settings::load(cli).inspect(|settings| telemetry::init_logs(settings.process.log_format))
}

/// A reader such as `head` may leave early, which is no failure.
fn print(text: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
