use std::{error::Error, process::ExitCode};

use clap::Parser;
use nearside::{
    app,
    config::{Cli, Settings, Subcommand},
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
        Some(Subcommand::Check) => println!("{settings:#?}"),
        None => {
            telemetry::init_logs();
            app::run(&settings)?;
        }
    }
    Ok(())
}
