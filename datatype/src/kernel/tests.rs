//! Compares every instruction set that this processor has with plain scalar code.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::Op::*;
use super::{Kernel, Op, width};
use crate::Primitive::{self, *};

const OPS: [Op; 12] = Op::ALL;

/// The kernels on `long double` have one width only, and are tested from C.
const PRIMITIVES: [Primitive; 22] = [
    I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, ComplexF32, ComplexF64, Bool, Byte, Char, ShortInt, TwoInt,
    LongInt, FloatInt, DoubleInt, TwoFloat, TwoDouble,
];

fn integer(primitive: Primitive, bytes: &[u8]) -> i128 {
    let is_negative = matches!(primitive, I8 | I16 | I32 | I64) && bytes[bytes.len() - 1] >= 0x80;
    let mut wide = [if is_negative { 0xff } else { 0 }; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    i128::from_le_bytes(wide)
}

fn float(bytes: &[u8]) -> f64 {
    bytes.try_into().map_or_else(|_| f32::from_le_bytes(bytes.try_into().unwrap()).into(), f64::from_le_bytes)
}

/// Rounds to a float of `size` bytes. One operation on `f32`s done in `f64` rounds to the same result.
fn float_bytes(value: f64, size: usize) -> Vec<u8> {
    match (size, value.is_nan()) {
        (4, true) => f32::NAN.to_le_bytes().into(),
        (4, false) => (value as f32).to_le_bytes().into(),
        (_, true) => f64::NAN.to_le_bytes().into(),
        (_, false) => value.to_le_bytes().into(),
    }
}

/// One element's result, or `None` where MPI forbids the operation.
fn reference(op: Op, primitive: Primitive, left: &[u8], right: &[u8]) -> Option<Vec<u8>> {
    let size = primitive.size();
    if let Some((value, index)) = primitive.members() {
        return best_pair(op, value, index, left, right);
    }
    match (primitive, op) {
        (F32 | F64, _) => {
            let (a, b) = (float(left), float(right));
            let result = match op {
                Sum => a + b,
                Prod => a * b,
                Max | Min if a.is_nan() || b.is_nan() => f64::NAN,
                Max => std::cmp::max_by(a, b, f64::total_cmp),
                Min => std::cmp::min_by(a, b, f64::total_cmp),
                _ => return None,
            };
            Some(float_bytes(result, size))
        }
        (ComplexF32 | ComplexF64, Sum | Prod) => {
            let half = size / 2;
            let [a, b, c, d] = [&left[..half], &left[half..], &right[..half], &right[half..]].map(float);
            let times = |x: f64, y: f64| float(&float_bytes(x * y, half));
            let parts = if op == Sum { [a + c, b + d] } else { [times(a, c) - times(b, d), times(a, d) + times(b, c)] };
            Some(parts.map(|part| float_bytes(part, half)).concat())
        }
        (I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64, _)
        | (Bool, LogicalAnd | LogicalOr | LogicalXor)
        | (Byte, BitAnd | BitOr | BitXor) => {
            let (a, b) = (integer(primitive, left), integer(primitive, right));
            let result = match op {
                Max => a.max(b),
                Min => a.min(b),
                Sum => a + b,
                Prod => a.wrapping_mul(b),
                LogicalAnd => (a != 0 && b != 0).into(),
                LogicalOr => (a != 0 || b != 0).into(),
                LogicalXor => ((a == 0) != (b == 0)).into(),
                BitAnd => a & b,
                BitOr => a | b,
                BitXor => a ^ b,
                MinLoc | MaxLoc => return None,
            };
            Some(result.to_le_bytes()[..size].into())
        }
        _ => None,
    }
}

fn best_pair(op: Op, value: Primitive, index: Primitive, left: &[u8], right: &[u8]) -> Option<Vec<u8>> {
    let is_less = |of: Primitive, a: &[u8], b: &[u8]| match of {
        F32 | F64 => float(a) < float(b),
        _ => integer(of, a) < integer(of, b),
    };
    let is_nan = |a: &[u8]| matches!(value, F32 | F64) && float(a).is_nan();
    let beats = |a: &[u8], b: &[u8]| {
        (is_nan(a) && !is_nan(b)) || if op == MinLoc { is_less(value, a, b) } else { is_less(value, b, a) }
    };
    let ((a, i), (b, j)) = (left.split_at(value.size()), right.split_at(value.size()));
    let right_wins = beats(b, a) || (!beats(a, b) && is_less(index, j, i));
    matches!(op, MinLoc | MaxLoc).then(|| if right_wins { right } else { left }.into())
}

/// Random bits half of the time, and otherwise a value that tends to go wrong.
fn element(primitive: Primitive, rng: &mut TestRng) -> Vec<u8> {
    let halves = match primitive {
        ComplexF32 => Some((F32, F32)),
        ComplexF64 => Some((F64, F64)),
        _ => primitive.members(),
    };
    if let Some((first, second)) = halves {
        return [element(first, rng), element(second, rng)].concat();
    }
    let (size, bits) = (primitive.size(), rng.next_u64());
    let special = [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, 0.1, 3.7][bits as usize % 8];
    match (rng.next_u32() % 6, primitive) {
        (0 | 1, F32 | F64) => float_bytes(special, size),
        (2, F32) => (bits as u32 | 0x7f80_0001).to_le_bytes().into(),
        (2, F64) => (bits | 0x7ff0_0000_0000_0001).to_le_bytes().into(),
        (0..=2, _) => (bits % 3).wrapping_sub(1).to_le_bytes()[..size].into(),
        _ => bits.to_le_bytes()[..size].into(),
    }
}

/// Runs a kernel with a separate result, and over each operand, at odd addresses and with a guard byte at each end.
fn results(kernel: Kernel, left: &[u8], right: &[u8]) -> [Vec<u8>; 3] {
    let guarded = |bytes: &[u8]| [&[0xa5], bytes, &[0xa5]].concat();
    [2, 0, 1].map(|dst| {
        let mut buffers = [guarded(left), guarded(right), guarded(&vec![0x5a; left.len()])];
        let pointers = buffers.each_mut().map(|buffer| buffer[1..].as_mut_ptr());
        // SAFETY: each buffer holds `left.len()` bytes after its guard, and they are disjoint.
        unsafe { kernel.apply(pointers[dst], pointers[0], pointers[1], left.len()) };
        let [0xa5, result @ .., 0xa5] = &buffers[dst][..] else { panic!("the kernel wrote outside its buffer") };
        result.into()
    })
}

#[test]
fn every_width_matches_the_scalar_reference() {
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    for (primitive, count) in PRIMITIVES.into_iter().flat_map(|of| [0, 1, 2, 7, 64, 255, 1061].map(|count| (of, count)))
    {
        let size = primitive.size();
        let [left, right] = [(); 2].map(|()| (0..count).flat_map(|_| element(primitive, &mut rng)).collect::<Vec<_>>());
        for (op, set) in OPS.into_iter().flat_map(|op| width::available().map(move |set| (op, set))) {
            let case = format!("{op:?} on {count} of {primitive:?} with {}", set.name);
            let kernel = (set.select)(op, primitive).map(Kernel);
            assert_eq!(kernel.is_some(), reference(op, primitive, &vec![0; size], &vec![0; size]).is_some(), "{case}");
            let Some(kernel) = kernel else { continue };
            let pairs = left.chunks(size).zip(right.chunks(size));
            let expected: Vec<u8> = pairs.flat_map(|(a, b)| reference(op, primitive, a, b).unwrap()).collect();
            assert!(results(kernel, &left, &right).iter().all(|result| *result == expected), "{case}");
        }
    }
}

#[test]
fn long_double_takes_the_operations_of_double() {
    for (long, short) in [(LongDouble, F64), (ComplexLongDouble, ComplexF64), (LongDoubleInt, DoubleInt)] {
        assert_eq!(OPS.map(|op| Kernel::new(op, long).is_some()), OPS.map(|op| Kernel::new(op, short).is_some()));
    }
}
