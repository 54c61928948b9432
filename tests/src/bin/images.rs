//! `make images`.

fn main() {
    for archive in kms_lab::images::build() {
        println!("{}", archive.display());
    }
}
