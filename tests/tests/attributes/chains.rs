//! Long chains of annotated calls compile within the default `recursion_limit`.
//!
//! The compiler follows a chain twice. To prove it `Send`, it spends five levels on each function.
//! To lay out its future it spends eight, but stops at a function that it has already laid out,
//! which is one that stands earlier in the source.

use cluster_lock::{Error, cluster_lock};

use crate::use_memory;

async fn end(depth: u8) -> Result<u8, Error> {
    tokio::time::sleep(testbed::ms(1)).await;
    Ok(depth)
}

macro_rules! link {
    ($name:ident $next:ident) => {
        #[cluster_lock("chain:{depth}")]
        async fn $name(depth: u8) -> Result<u8, Error> {
            $next(depth + 1).await
        }
    };
}

macro_rules! callees_first {
    ($last:ident) => {};
    ($name:ident $next:ident $($rest:ident)*) => {
        callees_first!($next $($rest)*);
        link!($name $next);
    };
}

macro_rules! callers_first {
    ($last:ident) => {};
    ($name:ident $next:ident $($rest:ident)*) => {
        link!($name $next);
        callers_first!($next $($rest)*);
    };
}

#[tokio::test]
async fn twenty_functions_with_the_callees_first() {
    callees_first!(a b c d e f g h i j k l m n o p q r s t end);

    use_memory();
    assert_eq!(tokio::spawn(a(0)).await.unwrap().unwrap(), 20);
}

#[tokio::test]
async fn twenty_functions_with_the_callers_first_and_one_boxed_call() {
    callers_first!(a b c d e f g h i j k l m boxed);
    async fn boxed(depth: u8) -> Result<u8, Error> {
        Box::pin(n(depth)).await
    }
    callers_first!(n o p q r s t end);

    use_memory();
    assert_eq!(tokio::spawn(a(0)).await.unwrap().unwrap(), 20);
}
