//! `#[derive(Element)]`. Use it through the `rankwise` crate.

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::{Attribute, Data, DeriveInput, Error, Meta, parse_macro_input};

/// Makes a plain struct an `Element`.
///
/// It must be `#[repr(C)]` or `#[repr(transparent)]` and not generic, its fields must be elements, and it must have no
/// padding. Anything else does not compile.
#[proc_macro_derive(Element)]
pub fn derive_element(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(&parse_macro_input!(input as DeriveInput)).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let name = &input.ident;
    let refuse = |message| Err(Error::new(name.span(), message));
    let Data::Struct(data) = &input.data else {
        return refuse("only a struct can be an Element, since a peer may send any bytes; send an integer instead");
    };
    if !input.generics.params.is_empty() {
        return refuse("a generic struct cannot be checked for padding; derive Element for a struct of concrete types");
    }
    if !input.attrs.iter().any(fixes_layout) {
        return refuse("an Element must be laid out alike in every program; add #[repr(C)]");
    }
    let fields = Vec::from_iter(data.fields.iter().map(|field| &field.ty));
    let padded = format!("`{name}` has padding, which cannot be sent; reorder its fields, or fill the gaps with more");
    Ok(quote! {
        const _: () = ::core::assert!(
            ::core::mem::size_of::<#name>() == 0 #(+ ::core::mem::size_of::<#fields>())*,
            #padded
        );
        // SAFETY: the `where` clause makes every field an `Element`, and the assertion above rules out padding.
        #[automatically_derived]
        unsafe impl ::rankwise::Element for #name where #(#fields: ::rankwise::Element,)* {}
    })
}

fn fixes_layout(attribute: &Attribute) -> bool {
    let Meta::List(list) = &attribute.meta else { return false };
    let is_fixed = |token| matches!(token, TokenTree::Ident(word) if word == "C" || word == "transparent");
    list.path.is_ident("repr") && list.tokens.clone().into_iter().any(is_fixed)
}
