//! How a process that uses the library ends: aborts, fatal errors, and unloading.
