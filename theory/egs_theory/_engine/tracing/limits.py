"""Where a translation is known to agree with torch. ``benchmarks/claim_rules.py`` checks these."""

# For these, torch's own definition in simpler operations is followed.
DECOMPOSED_AT_ANY_SIZE = {
    *("native_layer_norm", "native_layer_norm_backward", "native_group_norm", "_fused_rms_norm"),
    *("native_batch_norm", "native_batch_norm_backward", "_native_batch_norm_legit", "glu"),
    *("_native_batch_norm_legit_no_training", "_euclidean_dist", "native_group_norm_backward"),
    *("multi_margin_loss", "_weight_norm_interface", "linalg_cross", "renorm", "glu_backward"),
}
DECOMPOSED = {
    *DECOMPOSED_AT_ANY_SIZE,
    *("logit_backward", "_prelu_kernel_backward", "native_dropout_backward", "sinc"),
    *("logaddexp2", "logspace", "deg2rad", "rad2deg", "_batch_norm_with_update", "_chunk_cat"),
    *("multilabel_margin_loss_forward", "adaptive_max_pool2d", "max_unpool2d", "max_unpool3d"),
    *("grid_sampler_2d", "affine_grid_generator", "col2im", "unfold_backward", "_unsafe_index_put"),
    *("ldexp", "mvlgamma", "adaptive_max_pool3d", "split_with_sizes_copy"),
    *("_unsafe_masked_index_put_accumulate", "unbind_copy", "as_strided_copy"),
}
# These have been held against torch at infinities and NaN. The others need finite numbers.
AT_INFINITY = {
    *("_to_copy", "copy", "clone", "lift_fresh_copy", "where", "masked_fill", "fill", "nan_to_num"),
    *("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isposinf", "isneginf", "isin"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "all", "any", "count_nonzero"),
    *("add", "sub", "rsub", "mul", "div", "neg", "abs", "reciprocal", "sign", "sgn", "pow", "sqrt"),
    *("rsqrt", "floor", "ceil", "trunc", "addcmul", "addcdiv", "exp", "exp2", "expm1", "log"),
    *("log1p", "log2", "log10", "logaddexp", "xlogy", "special_xlog1py", "special_entr", "erf"),
    *("erfc", "sin", "cos", "atan", "sinh", "cosh", "tanh", "atanh", "asinh", "acosh", "sigmoid"),
    *("maximum", "minimum", "fmax", "fmin", "clamp", "clamp_min", "clamp_max", "relu", "softplus"),
    *("threshold_backward", "sigmoid_backward", "tanh_backward", "sum", "mean", "nansum", "prod"),
    *("amax", "amin", "aminmax", "max", "min", "argmax", "argmin", "cumsum", "cummax", "cummin"),
    *("var", "std", "linalg_vector_norm", "logsumexp", "_softmax", "_safe_softmax", "_log_softmax"),
    *("_softmax_backward_data", "_log_softmax_backward_data", "mm", "bmm", "mv", "dot", "baddbmm"),
    *("sort", "topk", "kthvalue", "median", "searchsorted", "bucketize", "max_pool2d_with_indices"),
}
# What is followed on integers of fewer than 64 bits, besides moving and indexing them.
ON_NARROW_INTEGERS = {
    *("_to_copy", "copy", "clone", "lift_fresh_copy", "where", "masked_fill", "fill", "isnan"),
    *("eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "rsub", "mul", "neg", "abs", "sign", "div"),
    *("floor_divide", "remainder", "fmod", "maximum", "minimum", "clamp", "clamp_min", "clamp_max"),
    *("sum", "cumsum", "prod", "max", "min", "amax", "amin", "argmax", "argmin", "sort", "topk"),
    *("all", "any", "count_nonzero", "logical_and", "logical_or", "logical_xor", "logical_not"),
    *("lshift", "ilshift", "bitwise_left_shift", "rshift", "irshift", "bitwise_right_shift"),
    "_linalg_check_errors",
}
