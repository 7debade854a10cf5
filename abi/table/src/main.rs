//! Rewrites the checked-in files that are made from the table.

fn main() -> std::io::Result<()> {
    rankwise_abi_table::published_files()?.iter().try_for_each(|(path, text)| std::fs::write(path, text))
}
