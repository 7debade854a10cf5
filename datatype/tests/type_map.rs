//! Checks layouts against a naive type map: a plain list of every basic element and its displacement.

use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rankwise_datatype::{Dimension, Layout, LayoutError, Order, Primitive};

/// A layout beside the naive description of the same type.
#[derive(Clone, Debug)]
struct Model {
    layout: Layout,
    map: Map,
}

#[derive(Clone, Debug, Default)]
struct Map {
    /// Each basic element's displacement and size. All are aligned to their size.
    entries: Vec<(isize, usize)>,
    primitives: Vec<Primitive>,
    bounds: Option<(isize, isize)>,
    /// These take in the places of a struct's members without data.
    true_bounds: Option<(isize, isize)>,
}

impl Map {
    fn extent(&self) -> isize {
        self.bounds.map_or(0, |(lower, upper)| upper - lower)
    }

    /// Appends `count` consecutive copies of `element`, one at a time.
    fn with(mut self, count: usize, displacement: isize, element: &Self) -> Self {
        for at in (0..count as isize).map(|index| displacement + index * element.extent()) {
            self.entries.extend(element.entries.iter().map(|&(entry, size)| (at + entry, size)));
            self.primitives.extend(&element.primitives);
            for (total, part) in [(&mut self.bounds, element.bounds), (&mut self.true_bounds, element.true_bounds)] {
                let ((least, most), (lower, upper)) =
                    (total.unwrap_or((isize::MAX, isize::MIN)), part.unwrap_or((0, 0)));
                *total = Some((least.min(at + lower), most.max(at + upper)));
            }
        }
        self
    }

    /// A type that is made of others has no bounds unless it has data.
    fn finished(self) -> Self {
        if self.entries.is_empty() { Self::default() } else { self }
    }

    fn padded(mut self) -> Self {
        let alignment = self.entries.iter().map(|&(_, size)| size as isize).max().unwrap_or(1);
        if self.extent() < 0 && self.extent() % alignment != 0 {
            self.bounds = self.bounds.map(|(lower, upper)| (lower, upper + alignment));
        }
        while self.extent() % alignment != 0 {
            self.bounds = self.bounds.map(|(lower, upper)| (lower, upper + 1));
        }
        self
    }

    fn resized(self, lower: isize, extent: isize) -> Self {
        Self { bounds: Some((lower, lower + extent)), ..self }
    }

    /// The displacement of each packed byte.
    fn bytes(&self) -> Vec<isize> {
        self.entries.iter().flat_map(|&(at, size)| at..at + size as isize).collect()
    }
}

fn primitive() -> impl Strategy<Value = Model> {
    let leaf = |primitive, entries: &[(isize, usize)], extent| Model {
        layout: Layout::primitive(primitive),
        map: Map {
            entries: entries.into(),
            primitives: vec![primitive],
            bounds: Some((0, extent)),
            true_bounds: entries.last().map(|&(at, size)| (0, at + size as isize)),
        },
    };
    proptest::sample::select(vec![
        leaf(Primitive::Byte, &[(0, 1)], 1),
        leaf(Primitive::I16, &[(0, 2)], 2),
        leaf(Primitive::F32, &[(0, 4)], 4),
        leaf(Primitive::F64, &[(0, 8)], 8),
        leaf(Primitive::LongDouble, &[(0, 16)], 16),
        leaf(Primitive::ShortInt, &[(0, 2), (4, 4)], 8),
        leaf(Primitive::DoubleInt, &[(0, 8), (8, 4)], 16),
        leaf(Primitive::LongDoubleInt, &[(0, 16), (16, 4)], 32),
    ])
}

fn count() -> impl Strategy<Value = usize> {
    prop_oneof![1 => Just(0), 12 => 1..5_usize]
}

/// A distance in extents and in bytes; whole extents are common, so that runs touch and strides line up.
fn distance() -> impl Strategy<Value = (isize, isize)> {
    (-3..8_isize, prop_oneof![3 => Just(0), 1 => -9..10_isize])
}

fn bytes((extents, bytes): (isize, isize), element: &Model) -> isize {
    extents * element.map.extent() + bytes
}

fn dimension() -> impl Strategy<Value = Dimension> {
    (0..2_usize, count(), 0..2_usize).prop_map(|(start, subsize, after)| Dimension {
        size: start + subsize + after,
        subsize,
        start,
    })
}

fn subarray(dimensions: Vec<Dimension>, order: Order, element: Model) -> Model {
    let mut slowest_first = dimensions.clone();
    if order == Order::ColumnMajor {
        slowest_first.reverse();
    }
    let indices = slowest_first.iter().fold(vec![0], |outer, &Dimension { size, subsize, start }| {
        outer.iter().flat_map(|row| (start..start + subsize).map(move |index| row * size + index)).collect()
    });
    let extent = element.map.extent();
    let whole: usize = dimensions.iter().map(|dimension| dimension.size).product();
    let map = indices.iter().fold(Map::default(), |map, &index| map.with(1, index as isize * extent, &element.map));
    Model {
        layout: Layout::subarray(&dimensions, order, &element.layout).unwrap(),
        map: map.finished().resized(0, whole as isize * extent),
    }
}

fn model() -> impl Strategy<Value = Model> {
    primitive().prop_recursive(3, 12, 3, |inner| {
        let order = prop_oneof![Just(Order::RowMajor), Just(Order::ColumnMajor)];
        prop_oneof![
            (count(), inner.clone()).prop_map(|(count, element)| Model {
                layout: Layout::contiguous(count, &element.layout).unwrap(),
                map: Map::default().with(count, 0, &element.map).finished(),
            }),
            (count(), count(), distance(), inner.clone()).prop_map(|(count, length, stride, element)| {
                let stride = bytes(stride, &element);
                Model {
                    layout: Layout::hvector(count, length, stride, &element.layout).unwrap(),
                    map: (0..count as isize)
                        .fold(Map::default(), |map, at| map.with(length, at * stride, &element.map))
                        .finished(),
                }
            }),
            (vec((count(), distance()), 0..5), inner.clone()).prop_map(|(blocks, element)| {
                let blocks = blocks.iter().map(|&(count, at)| (count, bytes(at, &element)));
                Model {
                    layout: Layout::hindexed(blocks.clone(), &element.layout).unwrap(),
                    map: blocks.fold(Map::default(), |map, (count, at)| map.with(count, at, &element.map)).finished(),
                }
            }),
            vec((count(), distance(), inner.clone()), 0..4).prop_map(|blocks| {
                let blocks = blocks.iter().map(|(count, at, element)| (*count, bytes(*at, element), element));
                Model {
                    layout: Layout::structure(blocks.clone().map(|(count, at, of)| (count, at, &of.layout))).unwrap(),
                    map: blocks
                        .fold(Map::default(), |map, (count, at, of)| map.with(count, at, &of.map))
                        .finished()
                        .padded(),
                }
            }),
            (-9..10_isize, distance(), inner.clone()).prop_map(|(lower, extent, element)| {
                let extent = bytes(extent, &element);
                Model {
                    layout: Layout::resized(lower, extent, &element.layout).unwrap(),
                    map: element.map.resized(lower, extent),
                }
            }),
            (vec(dimension(), 1..4), order, inner)
                .prop_map(|(dimensions, order, element)| subarray(dimensions, order, element)),
        ]
    })
}

fn config() -> Config {
    let cases = if std::env::var_os("RANKWISE_TEST_FULL").is_some() { 50_000 } else { 2_000 };
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn is_run(bytes: &[isize]) -> bool {
    bytes.windows(2).all(|pair| pair[1] == pair[0] + 1)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn queries_match(Model { layout, map } in model()) {
        let bytes = map.bytes();
        prop_assert_eq!(layout.size(), bytes.len());
        prop_assert_eq!(layout.lower_bound(), map.bounds.map_or(0, |bounds| bounds.0));
        prop_assert_eq!(layout.extent(), map.extent());
        let (lowest, end) = map.true_bounds.unwrap_or((0, 0));
        prop_assert_eq!((layout.true_lower_bound(), layout.true_extent()), (lowest, end - lowest));

        let twice = Map::default().with(2, 0, &map);
        if let Some(&first) = map.primitives.first() {
            prop_assert_eq!(layout.dense(), is_run(&twice.bytes()).then_some(bytes[0]));
            prop_assert_eq!(layout.uniform(), map.primitives.iter().all(|&other| other == first).then_some(first));
        }
        let mut offset = 0;
        for (index, &(_, size)) in twice.entries.iter().enumerate() {
            prop_assert_eq!(layout.basic_elements(offset), Some(index));
            prop_assert!((1..size).all(|into| layout.basic_elements(offset + into).is_none()));
            offset += size;
        }
    }

    #[test]
    fn any_range_packs_and_unpacks(Model { layout, map } in model(), cuts in vec(0.0..1.0_f64, 0..8)) {
        let bytes = Map::default().with(3, 0, &map).bytes();
        let lowest = bytes.iter().min().map_or(0, |&at| at) - 64;
        let span = (bytes.iter().max().map_or(0, |&at| at) + 64 - lowest) as usize;
        prop_assume!(span < 1 << 20);
        let index = |at: isize| (at - lowest) as usize;
        let source: Vec<u8> = (0..span).map(|at| (at % 251) as u8).collect();
        let (mut target, mut expected) = (vec![255_u8; span], vec![255_u8; span]);

        let mut cuts: Vec<usize> =
            cuts.iter().chain(&[0.0, 1.0]).map(|cut| (cut * bytes.len() as f64) as usize).collect();
        cuts.sort_unstable();
        for cut in cuts.windows(2) {
            let range = &bytes[cut[0]..cut[1]];
            let mut packed = vec![255; range.len()];
            // SAFETY: `source` spans every displacement of three elements.
            unsafe { layout.pack(source.as_ptr().wrapping_offset(-lowest), cut[0], &mut packed) };
            prop_assert_eq!(&packed, &range.iter().map(|&at| source[index(at)]).collect::<Vec<_>>());

            // SAFETY: `target` spans every displacement of three elements.
            unsafe { layout.unpack(target.as_mut_ptr().wrapping_offset(-lowest), cut[0], &packed) };
            range.iter().for_each(|&at| expected[index(at)] = source[index(at)]);
            prop_assert!(target == expected, "unpacking {cut:?} wrote the wrong bytes");

            for range in [1, 7, 20, range.len()].iter().filter_map(|&len| range.get(..len.max(1))) {
                prop_assert_eq!(layout.run(cut[0], range.len()), is_run(range).then_some(range[0]));
            }
        }
    }
}

#[test]
fn absolute_addresses_work_from_a_null_base() {
    let (first, second) = (Box::new([1_u8, 2, 3]), [4_u8, 5]);
    let blocks = [(3, first.as_ptr().expose_provenance() as isize), (2, second.as_ptr().expose_provenance() as isize)];
    let layout = Layout::hindexed(blocks, &Layout::primitive(Primitive::U8)).unwrap();
    let mut packed = [0; 5];
    // SAFETY: the displacements are the addresses of live arrays.
    unsafe { layout.pack(std::ptr::null(), 0, &mut packed) };
    assert_eq!(packed, [1, 2, 3, 4, 5]);
}

#[test]
fn seeks_far_into_a_huge_type() {
    let row = Layout::hvector(1 << 20, 1, 16, &Layout::primitive(Primitive::F64)).unwrap();
    let plane = Layout::hvector(1 << 20, 1, 1 << 30, &row).unwrap();
    assert_eq!(plane.size(), 1 << 43);
    assert_eq!(plane.run((1 << 43) - 8, 8), Some((1 << 50) - (1 << 30) + (1 << 24) - 16));
}

/// Each level adds one byte before or after all that it holds, and moves that by one.
#[test]
fn any_range_of_a_deeply_nested_type_is_found() {
    const DEPTH: isize = 100_000;
    let members = [Primitive::I8, Primitive::U8].map(Layout::primitive);
    let (mut layout, mut bytes) = (members[0].clone(), VecDeque::from([DEPTH]));
    for level in 1..=DEPTH {
        let (inner, new) = ((1, 1, &layout), (1, 3 * level, &members[level as usize % 2]));
        let (at, is_after) = (3 * level + DEPTH - level, level.count_ones() % 2 == 0);
        layout = Layout::structure(if is_after { [inner, new] } else { [new, inner] }).unwrap();
        if is_after { bytes.push_back(at) } else { bytes.push_front(at) }
    }
    let memory = Vec::from_iter((0..=3 * DEPTH).map(|at| (at % 251) as u8));
    let bytes = Vec::from(bytes);
    for (offset, &at) in bytes.iter().enumerate() {
        assert_eq!(layout.run_from(offset).0, at);
        let range = &bytes[offset..bytes.len().min(offset + offset % 23)];
        let mut packed = vec![0; range.len()];
        // SAFETY: `memory` spans every displacement of one element.
        unsafe { layout.pack(memory.as_ptr(), offset, &mut packed) };
        assert!(packed.into_iter().eq(range.iter().map(|&at| memory[at as usize])), "at offset {offset}");
    }
}

#[test]
fn overflow_and_stray_subarrays_are_errors() {
    let double = Layout::primitive(Primitive::F64);
    let attempts = [
        Layout::bytes(usize::MAX),
        Layout::contiguous(1 << 60, &double),
        Layout::hvector(3, 1, isize::MAX / 2, &double),
        Layout::hvector(1 << 61, 1, 0, &double),
        Layout::hindexed([(1, isize::MIN), (1, 0)], &double),
        Layout::hindexed([(1 << 59, 0), (1 << 59, 0)], &double),
        Layout::structure([(1, isize::MAX, &double)]),
        Layout::resized(1, isize::MAX, &double),
        Layout::subarray(&[Dimension { size: 1 << 31, subsize: 1, start: 0 }; 2], Order::RowMajor, &double),
    ];
    assert_eq!(attempts.map(Result::err), [Some(LayoutError::Overflow); 9]);

    let stray = Dimension { size: 4, subsize: 3, start: 2 };
    assert_eq!(Layout::subarray(&[stray], Order::RowMajor, &double).err(), Some(LayoutError::OutsideArray(stray)));
}
