// For clang-tidy only: the intrinsics that nvcc has and Clang lacks.
#pragma once

template <typename T>
__device__ T __ldca(const T* source);
template <typename T>
__device__ T __ldcg(const T* source);
template <typename T>
__device__ T __ldcs(const T* source);
template <typename T>
__device__ void __stcg(T* target, T value);
template <typename T>
__device__ void __stcs(T* target, T value);
