use std::{error::Error, process::ExitCode};

use clap::Parser;
use nearside::{
    app,
    config::{Cli, Settings, Subcommand},
    origin::Origin,
    telemetry,
};

fn main() -> ExitCode {
    match run(&Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nearside: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: &Cli) -> Result<(), Box<dyn Error>> {
    let settings = Settings::load(cli)?;
    match cli.command {
        Some(Subcommand::Check) => {
            for origin in settings.rules.iter().filter_map(|rule| rule.origin.as_ref()) {
                Origin::new(origin)?;
            }
            println!("{settings:#?}");
        }
        None => {
            telemetry::init_logs();
            app::run(&settings)?;
        }
    }
    Ok(())
}
