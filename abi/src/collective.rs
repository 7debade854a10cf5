//! The one way from a collective's C arguments to the core, for all three forms.

use std::ffi::c_int;

use rankwise_core::{self as core, Argument, Arguments, Block, Blocks, Collective, Root};
use rankwise_datatype::LayoutError;

use crate::Abi;
use crate::class::Class;
use crate::error::Result;
use crate::handle::Handle;
use crate::integer::Integers;
use crate::objects::{Comm, Datatype, ErrorTarget, Form, Op, Request, Reserved};
use crate::pointer::{Address, Array, unsigned};

/// The arguments for one side of a collective, which are not looked at unless they matter on this rank.
#[derive(Clone, Copy)]
pub(crate) enum Side<'call, A: Abi> {
    Absent,
    /// A buffer, a count and a datatype.
    Even(Address, isize, Handle<A, Datatype>),
    /// A buffer, and what [`varying`] or [`typed`] makes of its arrays.
    Listed(Address, &'call dyn Fn(usize) -> Result<Block<'static>>),
}

impl<A: Abi> Side<'_, A> {
    /// Its list of blocks, as the core asks for it.
    #[inline(always)]
    fn list<'a>(self) -> impl Fn(usize) -> core::Result<Block<'a>> + Copy {
        move |index| match self {
            Self::Listed(_, block) => Ok(block(index)?),
            _ => unreachable!("only a listed side is asked for its blocks"),
        }
    }

    #[inline(always)]
    fn argument<'a>(
        self,
        is_significant: bool,
        list: &'a dyn Fn(usize) -> core::Result<Block<'a>>,
    ) -> Result<Argument<'a>> {
        Ok(match self {
            _ if !is_significant => Argument::Absent,
            Self::Absent => Argument::Absent,
            Self::Even(address, ..) | Self::Listed(address, _) if address.is_in_place::<A>() => Argument::InPlace,
            Self::Even(address, count, datatype) => Argument::Buffer(address.buffer(count, datatype)?),
            Self::Listed(address, _) => Argument::Blocks(Blocks { base: address.pointer, block: list }),
        })
    }
}

/// Block `index` of a list, as if it lay at the start of the buffer.
#[inline]
pub(crate) fn block<A: Abi>(counts: Integers, index: usize, datatype: Handle<A, Datatype>) -> Result<Block<'static>> {
    let count = unsigned(counts.at(index)?, "a block's count", Class::Count)?;
    Ok(Block { count, displacement: 0, layout: datatype.committed_for(count)? })
}

#[inline]
fn place<A: Abi>(block: Block, buffer: Address, displacement: isize) -> Result<Block> {
    buffer.ensure_holds::<A>(block.count, block.layout, displacement)?;
    Ok(Block { displacement, ..block })
}

/// The blocks of a `v` collective, whose displacements count elements.
#[inline]
pub(crate) fn varying<A: Abi>(
    buffer: Address,
    counts: Integers,
    displacements: Integers,
    datatype: Handle<A, Datatype>,
) -> impl Fn(usize) -> Result<Block<'static>> {
    move |index| {
        let block = block(counts, index, datatype)?;
        let displacement = displacements.at(index)?.checked_mul(block.layout.extent());
        place::<A>(block, buffer, displacement.ok_or(LayoutError::Overflow)?)
    }
}

/// The blocks of a `w` collective, whose displacements count bytes.
#[inline]
pub(crate) fn typed<A: Abi>(
    buffer: Address,
    counts: Integers,
    displacements: Integers,
    datatypes: Array<Handle<A, Datatype>>,
) -> impl Fn(usize) -> Result<Block<'static>> {
    move |index| place::<A>(block(counts, index, datatypes.at(index)?)?, buffer, displacements.at(index)?)
}

/// A collective as the program calls it.
pub(crate) struct Call<'call, A: Abi> {
    collective: Collective,
    send: Side<'call, A>,
    recv: Side<'call, A>,
    root: Option<c_int>,
    reduction: Option<(Handle<A, Op>, Handle<A, Datatype>)>,
}

impl<'call, A: Abi> Call<'call, A> {
    #[inline(always)]
    pub(crate) fn new(collective: Collective, send: Side<'call, A>, recv: Side<'call, A>) -> Self {
        Self { collective, send, recv, root: None, reduction: None }
    }

    #[inline(always)]
    pub(crate) fn rooted(self, root: c_int) -> Self {
        Self { root: Some(root), ..self }
    }

    #[inline(always)]
    pub(crate) fn reducing(self, op: Handle<A, Op>, datatype: Handle<A, Datatype>) -> Self {
        Self { reduction: Some((op, datatype)), ..self }
    }

    #[inline(always)]
    pub(crate) fn run(self, comm: Handle<A, Comm>, form: Form<A>) -> Result {
        comm.while_held(
            #[inline(always)]
            |core| {
                let form = form
                    .reserve(|| ErrorTarget::of(comm))
                    .inspect_err(|_| core.fail_collectives(size_of::<Request>()))?;
                self.run_on(core, form)
            },
        )
    }

    #[inline(always)]
    fn run_on(self, core: &core::Comm, form: Reserved<A>) -> Result {
        let collective = self.collective;
        let root = match self.root {
            Some(root) if root == A::ROOT => Root::Here,
            Some(root) if root != A::PROC_NULL => Root::Rank(unsigned(root, "root", Class::Root)? as u32),
            _ => Root::None,
        };
        let significant = core.significance(collective, root)?;
        let lists = (self.send.list(), self.recv.list());
        let send = self.send.argument(significant.send, &lists.0)?;
        let recv = self.recv.argument(significant.recv, &lists.1)?;
        let op = match self.reduction {
            Some((op, datatype)) if significant.send || significant.recv => Some(op.get()?.on(datatype)?),
            _ => None,
        };
        let arguments = Arguments { collective, root, send, recv, op: op.as_deref() };
        // SAFETY: MPI forbids the program to touch the buffers until the operation has completed.
        unsafe {
            match form {
                Form::Blocking(_) => Ok(core.collective(&arguments)?),
                Form::Nonblocking(request) => request.publish(core.icollective(&arguments)?),
                Form::Persistent(request) => request.publish(core.collective_init(&arguments)?),
            }
        }
    }
}
