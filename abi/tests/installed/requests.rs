//! Requests that several threads use at once.
