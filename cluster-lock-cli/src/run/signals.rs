//! Catching signals, without changing which of them the command ignores.

use std::process::{self, ExitCode};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{io, thread};

use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::emulate_default_handler;

use super::process_tree::status_field;

/// The signals that `run` passes on to the command.
pub const FORWARDED: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// The signals that ask a program to end.
pub const TERMINATING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// The signals that a terminal has keys for.
pub const KEYBOARD: [i32; 2] = [SIGINT, SIGQUIT];

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct CaughtSignal {
    pub number: i32,
    /// It was typed at the terminal.
    pub from_keyboard: bool,
}

/// Calls `handle`, on a thread of its own, for each of these signals.
pub fn listen(numbers: &[i32], handle: impl Fn(CaughtSignal) + Send + 'static) -> io::Result<()> {
    let mut signals = SignalsInfo::<WithOrigin>::new(not_ignored(numbers))?;
    thread::Builder::new().spawn(move || {
        for origin in &mut signals {
            handle(CaughtSignal {
                number: origin.signal,
                from_keyboard: KEYBOARD.contains(&origin.signal) && origin.process.is_none(),
            });
        }
    })?;
    Ok(())
}

/// Makes these signals do nothing but raise a flag.
pub fn flag(numbers: &[i32]) -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    for number in not_ignored(numbers) {
        signal_hook::flag::register(number, Arc::clone(&flag))?;
    }
    Ok(flag)
}

/// The status that a shell gives to a death by this signal.
pub fn exit_as(number: i32) -> ExitCode {
    // A script stops at Ctrl-C only if its child really dies of it, which a process 1 cannot.
    if number == SIGINT && process::id() != 1 {
        emulate_default_handler(number).ok();
    }
    ExitCode::from(128 + number as u8)
}

/// Leaves out the signals that this process was started to ignore, as by `nohup`: a child inherits
/// that only if no handler is set. SIGCHLD is always needed, or the command's status would be lost.
fn not_ignored(numbers: &[i32]) -> impl Iterator<Item = i32> {
    let ignored = status_field("self", "SigIgn")
        .and_then(|mask| u128::from_str_radix(&mask, 16).ok())
        .unwrap_or(0);
    let numbers = numbers.iter().copied();
    numbers.filter(move |&number| number == SIGCHLD || ignored >> (number - 1) & 1 == 0)
}
