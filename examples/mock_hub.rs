//! Serves a folder as `hf://user/repo` on loopback, and prints the address for `HF_ENDPOINT`.
//! For each line on its standard input, it prints how many bytes of files it has sent so far.

#[allow(dead_code, reason = "the faults are for the tests")]
#[path = "../tests/cli/support/hub.rs"]
mod hub;

fn main() {
    let folder = std::env::args_os().nth(1).expect("usage: mock_hub FOLDER");
    let hub = hub::Hub::start();
    hub.publish(folder.as_ref());
    println!("{}", hub.url);
    for _ in std::io::stdin().lines().map_while(Result::ok) {
        println!("{}", hub.state().bytes_sent);
    }
    loop {
        std::thread::park();
    }
}
