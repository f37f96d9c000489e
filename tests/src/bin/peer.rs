//! One process of the upgrade test. scripts/test-upgrade also builds this file against the old
//! release, so it may use only tokio and what the library has in both.
//!
//! It uses the global client, and reads one command a line. A `MODE` is `plain`, `shared`, or
//! `permit` for one of two.
//!
//! | command | answers |
//! | --- | --- |
//! | `try MODE KEY`, `wait MODE KEY` | `entered TOKEN` or `refused` |
//! | `leave` | `left`, once every key is released |
//! | `append KEY TIMES FILE` | `appended`, once it has rewritten the file that often under the lock, each time with its token as a further line |
//! | `spend ALGORITHM KEY LIMIT` | `remaining NUMBER` or `refused` |

use std::fs;
use std::io::{self, Write};

use cluster_lock::{Algorithm, Client, Error, Guard, fencing_token};

const WAIT_SECONDS: u32 = 60;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (client, mut guards) = (Client::global()?, Vec::new());
    for line in io::stdin().lines().map_while(Result::ok) {
        match obey(client, &line, &mut guards).await {
            Ok(answer) => println!("{answer}"),
            Err(Error::Busy { .. } | Error::AtCapacity { .. } | Error::RateLimited { .. }) => {
                println!("refused");
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn obey(client: &Client, line: &str, guards: &mut Vec<Guard>) -> Result<String, Error> {
    let number = |word: &str| word.parse::<u32>().expect("a number");
    match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
        [verb @ ("try" | "wait"), mode, key] => {
            let timeout = if verb == "wait" { WAIT_SECONDS } else { 0 };
            let guard = match mode {
                "plain" => client.lock(key).timeout(timeout).acquire().await?,
                "shared" => client.lock(key).shared().timeout(timeout).acquire().await?,
                "permit" => client.concurrency_limit(key, 2).timeout(timeout).acquire().await?,
                _ => panic!("unknown mode in {line:?}"),
            };
            let token = guard.fencing_token().await?;
            guards.push(guard);
            Ok(format!("entered {token}"))
        }
        ["leave"] => {
            for guard in guards.drain(..) {
                guard.release().await?;
            }
            Ok("left".to_owned())
        }
        ["append", key, times, file] => {
            for _ in 0..number(times) {
                client.lock(key).timeout(WAIT_SECONDS).run(append_token(file)).await??;
            }
            Ok("appended".to_owned())
        }
        ["spend", algorithm, key, limit] => {
            let algorithm = match algorithm {
                "sliding" => Algorithm::Sliding,
                "fixed" => Algorithm::Fixed,
                "bucket" => Algorithm::Bucket,
                _ => panic!("unknown algorithm in {line:?}"),
            };
            let limit = client.rate_limit(key, number(limit), "1d").algorithm(algorithm);
            Ok(format!("remaining {}", limit.check().await?.remaining))
        }
        _ => panic!("unknown command {line:?}"),
    }
}

/// The token is fetched between the read and the write, so that an overlap loses a line.
async fn append_token(file: &str) -> Result<(), Error> {
    let tokens = fs::read_to_string(file).expect("a readable file");
    let token = fencing_token().await?;
    // Truncating the file would make some file systems wait for the disk.
    let mut file = fs::File::options().write(true).open(file).expect("a writable file");
    file.write_all(format!("{tokens}{token}\n").as_bytes()).expect("room for the file");
    Ok(())
}
