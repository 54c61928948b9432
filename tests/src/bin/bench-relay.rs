//! The relay beside HAProxy and a direct connection. An argument runs only the parts that it names.

use kms_lab::relay::{
    self,
    bench::{cost, faults},
};

fn main() {
    let _primary = relay::start();
    let wanted = std::env::args().nth(1).unwrap_or_default();
    let parts: [(&str, fn()); 4] = [
        ("throughput", cost::throughput),
        ("sessions", cost::sessions),
        ("release", faults::release),
        ("false-resets", faults::false_resets),
    ];
    for (name, part) in parts {
        if wanted.split(',').any(|word| name.contains(word)) {
            println!("\n## {name}\n");
            // On a thread, since each part enters a network namespace.
            std::thread::spawn(part).join().expect("the part ran");
        }
    }
}
