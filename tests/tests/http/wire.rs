//! An HTTP client that can stop anywhere in an exchange.

use std::net::SocketAddr;

use testbed::soon;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};

/// An exchange of which the response's head has been read. Dropping it hangs up.
#[derive(Debug)]
pub struct Call {
    pub status: u16,
    head: String,
    stream: BufReader<TcpStream>,
}

/// Sends a GET with the given header lines.
pub async fn get(server: SocketAddr, path: &str, headers: &[&str]) -> Call {
    get_from("127.0.0.1", server, path, headers).await
}

pub async fn get_from(source: &str, server: SocketAddr, path: &str, headers: &[&str]) -> Call {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::new(source.parse().unwrap(), 0)).unwrap();
    let stream = BufReader::new(socket.connect(server).await.unwrap());
    let mut call = Call { status: 0, head: String::new(), stream };
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    call.write(&format!("GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{headers}\r\n"))
        .await;
    call.read_head().await;
    call
}

pub async fn status(server: SocketAddr, path: &str, headers: &[&str]) -> u16 {
    get(server, path, headers).await.status
}

impl Call {
    /// Sends a request and holds its body back. The status is 100 once a handler is inside,
    /// waiting for that body.
    pub async fn enter(server: SocketAddr, path: &str, headers: &[&str]) -> Self {
        let held_back = ["Transfer-Encoding: chunked", "Expect: 100-continue"];
        get(server, path, &[headers, &held_back].concat()).await
    }

    /// Lets a handler that is inside finish, and reads the head of its response.
    pub async fn leave(mut self) -> Self {
        self.send_chunk("").await;
        self.read_head().await;
        self
    }

    /// An empty chunk ends the request's body.
    pub async fn send_chunk(&mut self, chunk: &str) {
        self.write(&format!("{:x}\r\n{chunk}\r\n", chunk.len())).await;
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.find_map(|(field, value)| (field == name).then_some(value))
    }

    pub async fn read_head(&mut self) {
        self.head = self.read_through("\r\n\r\n").await;
        self.status = self.head["HTTP/1.1 ".len()..][..3].parse().unwrap();
    }

    /// Reads lines until they end with `end`.
    pub async fn read_through(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            let read = soon(end, self.stream.read_line(&mut text)).await.unwrap();
            assert!(read > 0, "the server hung up after {text:?}");
        }
        text
    }

    /// All that comes until the server hangs up.
    pub async fn rest(mut self) -> String {
        let mut rest = Vec::new();
        // A reset is as good an end as any.
        _ = soon("the response ends", self.stream.read_to_end(&mut rest)).await;
        String::from_utf8(rest).unwrap()
    }

    async fn write(&mut self, text: &str) {
        self.stream.write_all(text.as_bytes()).await.unwrap();
    }
}
