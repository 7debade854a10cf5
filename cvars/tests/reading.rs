//! Settings as users type them.

use rankwise_cvars::{Choice, Env, Error, Flag, Integer, Kind, Reader, Setting, Size};

const SWITCH: Setting<Flag> = Setting::flag("MPIR_CVAR_SWITCH", false, "A switch.").aliases(&["MPIR_CVAR_OLD"]);
const RADIX: Setting<Integer> = Setting::integer("MPIR_CVAR_RADIX", 2, 2..=64, "A radix.").must_agree();
const WINDOW: Setting<Size> = Setting::size("RANKWISE_WINDOW", 4096, "A size.").within(1..=1 << 40);
const NETWORK: Setting<Choice<u8>> =
    Setting::choice("MPIR_CVAR_NETWORK", 0, &[("auto", 0), ("ofi", 1), ("libfabric", 1)], "A choice.");

fn read<K: Kind>(setting: &Setting<K>, pairs: &[(&str, &str)]) -> Result<K::Value, Error> {
    Reader::new(&Env::from_pairs(pairs.iter().copied())).read(setting)
}

#[test]
fn values_take_any_case_and_surrounding_spaces() {
    assert_eq!(read(&SWITCH, &[("MPIR_CVAR_SWITCH", " True\r")]), Ok(true));
    assert_eq!(read(&NETWORK, &[("MPIR_CVAR_NETWORK", "\tOFI ")]), Ok(1));
    assert_eq!(read(&RADIX, &[("MPIR_CVAR_RADIX", " +8")]), Ok(8));
    assert_eq!(read(&RADIX, &[("MPIR_CVAR_RADIX", " ")]), Ok(2));
}

#[test]
fn sizes_take_suffixes_and_never_wrap() {
    for (text, bytes) in [("17", 17), ("64k", 65536), ("64 KiB", 65536), ("2m", 2 << 20), ("3GB", 3 << 30)] {
        assert_eq!(read(&WINDOW, &[("RANKWISE_WINDOW", text)]), Ok(bytes), "{text}");
    }
    for text in ["0", "-1", "k", "1.5M", "0x10", "17179869185G", "2000G", "4é"] {
        let error = read(&WINDOW, &[("RANKWISE_WINDOW", text)]).unwrap_err();
        assert!(error.to_string().ends_with("use a size in bytes from 1 to 1024G"), "{error}");
    }
}

#[test]
fn stronger_prefixes_win_and_aliases_are_weakest() {
    assert_eq!(read(&RADIX, &[("MPICH_RADIX", "3")]), Ok(3));
    assert_eq!(read(&RADIX, &[("MPICH_RADIX", "3"), ("MPIR_PARAM_RADIX", "4")]), Ok(4));
    assert_eq!(read(&RADIX, &[("MPIR_CVAR_RADIX", "5"), ("MPIR_PARAM_RADIX", "4")]), Ok(5));
    assert_eq!(read(&SWITCH, &[("MPICH_OLD", "1")]), Ok(true));
    assert_eq!(read(&SWITCH, &[("MPIR_CVAR_OLD", "1"), ("MPICH_SWITCH", "0")]), Ok(false));
}

#[test]
fn an_overridden_number_is_checked_and_an_overridden_word_is_not() {
    assert_eq!(read(&RADIX, &[("MPICH_RADIX", "1"), ("MPIR_CVAR_RADIX", "4")]).unwrap_err().name, "MPICH_RADIX");
    assert_eq!(read(&NETWORK, &[("MPICH_NETWORK", "gni"), ("MPIR_CVAR_NETWORK", "ofi")]), Ok(1));
}

#[test]
fn an_unknown_word_lists_the_valid_ones() {
    let error = read(&NETWORK, &[("MPICH_NETWORK", "gni")]).unwrap_err();
    assert_eq!(error.to_string(), "MPICH_NETWORK=gni: not a valid value; use one of auto, ofi");
}

#[test]
fn the_record_gives_the_listing_the_agreed_values_and_misspelt_names() {
    let env = Env::from_pairs([("MPICH_RADIX", "04"), ("RANKWISE_WINDWO", "1"), ("MPIR_CVAR_OTHER", "1")]);
    let mut reader = Reader::new(&env);
    reader.read(&WINDOW).unwrap();
    reader.read(&RADIX).unwrap();
    reader.read(&RADIX).unwrap();
    let listing: Vec<_> = reader.entries().map(|entry| (&*entry.value, &*entry.default, entry.is_set)).collect();
    assert_eq!(listing, [("4", "2", true), ("4k", "4k", false)]);
    assert_eq!(reader.agreed().collect::<Vec<_>>(), [("MPIR_CVAR_RADIX", "4")]);
    reader.agree_on(&WINDOW, "digest".into());
    assert_eq!(reader.agreed().last(), Some(("RANKWISE_WINDOW", "digest")));
    let warnings: Vec<_> = reader.unknown_names().iter().map(ToString::to_string).collect();
    assert_eq!(warnings, ["RANKWISE_WINDWO is not a setting and has no effect; the nearest is RANKWISE_WINDOW"]);
}
