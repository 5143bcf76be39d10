use std::{
    io, mem,
    net::{self, SocketAddr},
    path::PathBuf,
    pin::Pin,
    task::{Context, Poll},
};

use rustix::net::sockopt;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, UnixStream},
};

use crate::address::Keepalive;

/// Anything that bytes can go both ways through.
pub trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

/// Where a socket leads.
#[derive(Clone, PartialEq, Eq)]
pub enum Peer {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

pub enum Socket {
    Tcp(TcpStream),
    /// A TCP socket that the runtime is not told about, until its next use.
    Muted(net::TcpStream),
    Unix(UnixStream),
    Closed,
}

impl Socket {
    pub async fn connect(peer: &Peer, keepalive: Option<&Keepalive>) -> io::Result<Self> {
        let stream = match peer {
            Peer::Unix(path) => return UnixStream::connect(path).await.map(Self::Unix),
            Peer::Tcp(address) => TcpStream::connect(address).await?,
        };
        stream.set_nodelay(true)?;
        if let Some(keepalive) = keepalive {
            sockopt::set_socket_keepalive(&stream, true)?;
            sockopt::set_tcp_keepidle(&stream, keepalive.idle)?;
            sockopt::set_tcp_keepintvl(&stream, keepalive.interval)?;
            sockopt::set_tcp_keepcnt(&stream, keepalive.count)?;
        }
        Ok(Self::Tcp(stream))
    }

    /// Lets data gather without waking a thread for each packet, and says whether it will.
    ///
    /// A Unix socket holds too little for that: the server would stall.
    pub fn mute(&mut self) -> io::Result<bool> {
        *self = match mem::replace(self, Self::Closed) {
            Self::Tcp(stream) => Self::Muted(stream.into_std()?),
            other => other,
        };
        Ok(matches!(self, Self::Muted(_)))
    }

    fn stream(&mut self) -> io::Result<Pin<&mut dyn Duplex>> {
        *self = match mem::replace(self, Self::Closed) {
            Self::Muted(stream) => Self::Tcp(TcpStream::from_std(stream)?),
            other => other,
        };
        match self {
            Self::Tcp(stream) => Ok(Pin::new(stream)),
            Self::Unix(stream) => Ok(Pin::new(stream)),
            Self::Muted(_) | Self::Closed => Err(io::ErrorKind::NotConnected.into()),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream()?.poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().stream()?.poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream()?.poll_shutdown(cx)
    }
}
