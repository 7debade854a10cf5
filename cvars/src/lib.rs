//! Declaring, parsing and listing Rankwise's settings.
