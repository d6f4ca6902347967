//! The core's reductions, compiled for the widest vectors that this processor has.

use selvedge_core::Span;
use selvedge_core::collective::{Combine, Reduction};

pub(super) fn combine() -> Combine {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
        #[target_feature(enable = "avx2,f16c")]
        fn wide(reduction: Reduction, spans: &[Span; 3]) {
            reduction.apply(spans);
        }
        // SAFETY: the processor has both features.
        return |reduction, spans| unsafe { wide(reduction, spans) };
    }
    plain
}

fn plain(reduction: Reduction, spans: &[Span; 3]) {
    reduction.apply(spans);
}

#[cfg(all(test, not(loom)))]
mod tests {
    use selvedge_core::collective::{Element, ReduceOp};

    use super::*;

    #[test]
    fn wide_vectors_give_the_same_bits_as_plain_ones() {
        let mut dice = fastrand::Rng::with_seed(1);
        for (op, element) in
            ReduceOp::ALL.into_iter().flat_map(|op| Element::ALL.map(|it| (op, it)))
        {
            // No byte makes an exponent of all ones: which NaN comes of two is the processor's choice.
            let mut operands = [(); 2].map(|()| [(); 1000].map(|()| dice.u8(..) & 0xbf));
            // Some elements are false.
            operands[0][64..96].fill(0);
            let results = [combine(), plain].map(|combine| {
                let mut arrays = [[0; 1000], operands[0], operands[1]];
                // SAFETY: the arrays outlive the spans.
                let spans = arrays.each_mut().map(|it| unsafe { Span::new(it.as_mut_ptr(), 1000) });
                combine(Reduction { op, element }, &spans);
                arrays[0]
            });
            assert!(results[0] == results[1] && results[0] != [0; 1000], "{op:?} {element:?}");
        }
    }
}
