use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, Weak},
    thread,
};

/// A loopback port that nothing listens on.
pub fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

/// Stands between clients and a loopback server, to count connections and to cut them.
pub struct Proxy {
    port: u16,
    traffic: Arc<Mutex<Traffic>>,
}

#[derive(Default)]
struct Traffic {
    open: usize,
    peak: usize,
    cuts: usize,
    bytes_until_cut: Option<usize>,
}

impl Proxy {
    /// Starts to pass connections on to `server_port`.
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), traffic: Arc::default() };
        let traffic = Arc::downgrade(&proxy.traffic);
        thread::spawn(move || accept(&listener, server_port, &traffic));
        proxy
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Once the server has sent this many more bytes in all, cuts the one connection that is sending.
    pub fn cut_after(&self, bytes: usize) {
        self.traffic.lock().unwrap().bytes_until_cut = Some(bytes);
    }

    /// How many connections it has cut.
    pub fn cuts(&self) -> usize {
        self.traffic.lock().unwrap().cuts
    }

    /// The most connections that were open at once.
    pub fn peak_connections(&self) -> usize {
        self.traffic.lock().unwrap().peak
    }
}

fn accept(listener: &TcpListener, server_port: u16, traffic: &Weak<Mutex<Traffic>>) {
    for client in listener.incoming().flatten() {
        let Some(traffic) = traffic.upgrade() else { return };
        let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)) else { continue };
        thread::spawn(move || relay(&client, &server, &traffic));
    }
}

fn relay(client: &TcpStream, server: &TcpStream, traffic: &Mutex<Traffic>) {
    {
        let mut traffic = traffic.lock().unwrap();
        traffic.open += 1;
        traffic.peak = traffic.peak.max(traffic.open);
    }
    let hang_up = || [client, server].map(|stream| stream.shutdown(Shutdown::Both).is_ok());
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = pass_replies(server, client, traffic);
            hang_up();
        });
        let _ = io::copy(&mut &*client, &mut &*server);
        traffic.lock().unwrap().open -= 1;
        hang_up();
    });
}

fn pass_replies(mut server: &TcpStream, mut client: &TcpStream, traffic: &Mutex<Traffic>) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let received = server.read(&mut buffer)?;
        let allowed = traffic.lock().unwrap().allow(received);
        client.write_all(&buffer[..allowed])?;
        if received == 0 || allowed < received {
            return Ok(());
        }
    }
}

impl Traffic {
    fn allow(&mut self, bytes: usize) -> usize {
        let Some(left) = self.bytes_until_cut else { return bytes };
        self.bytes_until_cut = left.checked_sub(bytes);
        self.cuts += usize::from(left < bytes);
        left.min(bytes)
    }
}
