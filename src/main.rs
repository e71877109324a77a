use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use clap::Parser;
use nearside::{
    app,
    config::{Cli, Settings, Subcommand},
    telemetry,
};

/// How long the last log lines may take to be read: after a stop, which has a deadline, and otherwise.
const LAST_LINES_AT_STOP: Duration = Duration::from_millis(250);
const LAST_LINES: Duration = Duration::from_secs(2);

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
                telemetry::flush_logs(LAST_LINES);
                return Ok(ExitCode::FAILURE);
            }
            telemetry::flush_logs(LAST_LINES_AT_STOP);
        }
        Some(Subcommand::Check) => {
            let summary = app::check(&settings(&cli)?);
            telemetry::flush_logs(LAST_LINES);
            print(format!("{}\nThe settings are valid.\n", summary?).as_bytes())?;
        }
        Some(Subcommand::Doctor { role }) => {
            let report = app::examine(&Settings::load(&cli)?, role)?;
            print(format!("{report}\n").as_bytes())?;
            if !report.is_healthy() {
                return Ok(ExitCode::FAILURE);
            }
        }
        Some(Subcommand::Health) => app::ask_health(cli.admin_address()?)?,
        Some(Subcommand::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::for_completion(), "nearside", &mut script);
            print(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn settings(cli: &Cli) -> Result<Settings, Box<dyn Error>> {
    let settings = Settings::load(cli)?;
    telemetry::init_logs(settings.process.log_format)?;
    Ok(settings)
}

/// A reader such as `head` may leave early, which is no failure.
fn print(text: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
