//! Rankwise's layouts, packing and reduction kernels.
