"""The QK GEMM and its descriptors: what `02_umma_qk_gemm` runs."""

from labkit.topics.qk.gates import (
    cosine,
    cosine_gate,
    element_gate,
    one_query_case,
    reference,
    truncate_to_bf16,
)
from labkit.topics.qk.product import SOURCE, Claim, scores
