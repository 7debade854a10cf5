//! Generates the constants and exports from the table, and names the library.

fn main() -> std::io::Result<()> {
    rankwise_abi_table::build_library(rankwise_abi_table::Column::Mpich, "libmpi.so.12")
}
