"""vllm._custom_ops on a CPU: the arguments of 0.26.0 that are needed, and checks of the shapes."""


def check_product(a, codes, scales):
    assert a.shape[1] == 8 * codes.shape[0] and a.dtype == scales.dtype
    assert scales.shape == (-(-a.shape[1] // 128), codes.shape[1])


def gptq_marlin_repack(b_q_weight, perm, size_k, size_n, num_bits):
    assert b_q_weight.shape == (size_k * num_bits // 32, size_n) and len(perm) == 0
    return b_q_weight


def marlin_gemm(a, b_q_weight, b_scales, size_m, size_n, size_k, **others):
    check_product(a, b_q_weight, b_scales)
    assert (size_m, size_k, size_n) == (*a.shape, b_scales.shape[1])


def machete_prepack_B(b_q_weight, a_type, b_type, group_scales_type):
    assert b_q_weight.stride(0) == 1 and a_type == group_scales_type
    return b_q_weight


def machete_mm(a, b_q, b_type, b_group_scales, b_group_size):
    check_product(a, b_q, b_group_scales)
    assert b_group_size == 128
