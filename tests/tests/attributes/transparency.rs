//! A function behaves as it did without the attribute.

use std::fmt::{Debug, Display};
use std::hint::black_box;
use std::io;

use cluster_lock::{Error, cluster_lock, concurrency_limit, rate_limit};
use tokio::task::yield_now;

use crate::{hold, inside, is_held, use_memory};

#[tokio::test]
async fn returns_are_coerced_and_errors_converted() {
    #[cluster_lock("'k'", timeout = 0)]
    async fn boxed(text: &str) -> Result<Box<dyn Display>, Box<dyn std::error::Error>> {
        if text.is_empty() {
            return Ok(Box::new('-'));
        }
        match text.parse::<u8>()? {
            0 => Err("zero")?,
            1 => Ok(Box::new("one")),
            n => Ok(Box::new(n)),
        }
    }

    #[cluster_lock("'k'", timeout = 0)]
    async fn opaque(text: &str) -> anyhow::Result<impl Iterator<Item = impl Debug>> {
        Ok(0..text.parse::<u8>()?)
    }

    #[cluster_lock("'k'", timeout = 0)]
    async fn bytes() -> io::Result<&'static [u8]> {
        Ok(&[1, 2])
    }

    #[cluster_lock("'k'", timeout = 0, fallback = |_| Box::new("busy"))]
    async fn either(first: bool) -> Box<dyn Display> {
        if first { Box::new(1) } else { Box::new('2') }
    }

    use_memory();
    for (text, shown) in [("", "-"), ("1", "one"), ("2", "2")] {
        assert_eq!(boxed(text).await.unwrap().to_string(), shown);
    }
    assert!(boxed("x").await.is_err_and(|error| error.is::<std::num::ParseIntError>()));
    assert_eq!(opaque("3").await.unwrap().count(), 3);
    assert_eq!(bytes().await.unwrap(), [1, 2]);
    assert_eq!(either(false).await.to_string(), "2");

    let _taken = hold("k").await;
    assert!(boxed("1").await.is_err_and(|error| error.is::<Error>()));
    assert!(opaque("1").await.is_err_and(|error| error.is::<Error>()));
    assert_eq!(bytes().await.unwrap_err().kind(), io::ErrorKind::ResourceBusy);
    assert_eq!(either(true).await.to_string(), "busy");
}

#[tokio::test(start_paused = true)]
async fn every_way_out_frees_the_lock() {
    #[cluster_lock("'exit'")]
    async fn leave(by: &'static str) -> anyhow::Result<u8> {
        yield_now().await;
        match by {
            "return" => return Ok(1),
            "?" => by.parse::<u8>()?,
            _ => panic!("on purpose"),
        };
        Ok(0)
    }

    let locks = use_memory();
    for (by, outcome) in [("return", Some(true)), ("?", Some(false)), ("panic", None)] {
        assert_eq!(tokio::spawn(leave(by)).await.ok().map(|result| result.is_ok()), outcome);
        locks.flush().await;
        assert_eq!(is_held("exit").await, by == "panic", "left by {by}");
    }
    tokio::time::sleep(testbed::secs(1)).await;
    assert!(!is_held("exit").await, "the cooldown is over");
}

#[tokio::test]
async fn the_names_of_generated_code_hide_none_of_the_users() {
    #[cluster_lock("key + guard + v0", timeout = output, fallback = |_| error)]
    async fn clash(key: u8, guard: u8, v0: u8, output: u8, error: u8) -> u8 {
        inside("123").await;
        key + guard + v0 + output
    }

    use_memory();
    assert_eq!(clash(1, 2, 3, 0, 99).await, 6);
    let _taken = hold("123").await;
    assert_eq!(clash(1, 2, 3, 0, 99).await, 99);
}

#[tokio::test]
async fn the_users_items_do_not_clash_with_generated_variables() {
    // An actix route macro makes such a struct of each handler.
    macro_rules! unit_structs {
        ($($name:ident)*) => {$(
            #[allow(non_camel_case_types, dead_code)]
            struct $name;
        )*};
    }
    unit_structs!(run inline_run body output error guarded builder key required0 v0 v1);

    #[rate_limit(limit = ids.len(), per = 60, when = true, fallback = |_| Ok(0))]
    #[cluster_lock("ids[0]")]
    async fn first(ids: &[u8]) -> Result<u8, Error> {
        Ok(ids[0])
    }

    use_memory();
    assert_eq!((first(&[7]).await.unwrap(), first(&[7]).await.unwrap()), (7, 0));
}

#[test]
fn each_attribute_adds_a_constant_to_the_future() {
    macro_rules! future_size {
        ($bytes:literal $(, #[$attribute:meta])*) => {{
            $(#[$attribute])*
            async fn large(id: u64, name: String) -> Result<usize, Error> {
                let buffer = [0_u8; $bytes];
                yield_now().await;
                Ok(black_box(&buffer).len() + name.len() + id as usize)
            }
            size_of_val(&large(1, String::new()))
        }};
    }
    macro_rules! growth {
        ($bytes:literal) => {{
            let sizes = [
                future_size!($bytes),
                future_size!($bytes, #[cluster_lock("name + id")]),
                future_size!($bytes, #[cluster_lock("name + id")], #[rate_limit("id", limit = 1, per = 1, when = true)]),
                future_size!(
                    $bytes,
                    #[cluster_lock("name + id")],
                    #[rate_limit("id", limit = 1, per = 1, when = true)],
                    #[concurrency_limit(max = 1, fallback = async |_| Ok(0))]
                ),
            ];
            [1, 2, 3].map(|layers| sizes[layers] - sizes[layers - 1])
        }};
    }

    let growth = growth!(8192);
    assert!(growth.iter().all(|&bytes| bytes <= 2048), "{growth:?}");
    assert_eq!(growth, growth!(65536));
}
