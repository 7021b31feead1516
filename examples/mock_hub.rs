//! Serves a folder as `hf://user/repo` on loopback, and prints the address for `HF_ENDPOINT`.
//! For each line on its standard input, it prints how many bytes of files it has sent so far.

#[allow(dead_code, reason = "the faults are for the tests")]
#[path = "../tests/cli/support/hub.rs"]
mod hub;

use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    /// The files of the repository
    folder: PathBuf,
    /// Send at most this many bytes a second on each connection
    #[arg(long, value_name = "BYTES")]
    rate_per_connection: Option<NonZeroU64>,
    /// Answer 429 while this many requests for files are being answered
    #[arg(long, value_name = "N")]
    most_transfers: Option<usize>,
    /// Let a signed address expire after this many requests
    #[arg(long, value_name = "N")]
    uses_per_signature: Option<usize>,
}

fn main() {
    let arguments = Arguments::parse();
    let hub = hub::Hub::start();
    hub.publish(&arguments.folder);
    hub.state().rate_per_connection = arguments.rate_per_connection.map(u64::from);
    hub.state().most_transfers = arguments.most_transfers;
    hub.state().uses_per_signature = arguments.uses_per_signature;
    // aria2c changes its range after a redirect, and gives up each connection that is refused.
    hub.state().signs_every_range = true;
    println!("{}", hub.url);
    for _ in std::io::stdin().lines().map_while(Result::ok) {
        println!("{}", hub.state().bytes_sent);
    }
    loop {
        std::thread::park();
    }
}
