# docker build -t sailfin .                      for NVIDIA GPUs, and CPUs
# docker build -t sailfin --build-arg CUDA=OFF . for CPUs alone
# See docs/fleet.md.

ARG BASE=debian:12-slim

FROM ${BASE} AS build
ARG CUDA=ON
ARG CMAKE_ARGS=
WORKDIR /src
COPY scripts/install_packages.sh scripts/
RUN scripts/install_packages.sh build && apt-get install -qq --no-install-recommends patchelf
COPY . .
RUN make build CUDA=${CUDA} CMAKE_ARGS="-DSAILFIN_TESTS=OFF ${CMAKE_ARGS}" \
    && scripts/bundle.sh /sailfin sailfin \
    && rm /sailfin/lib/libsailfin.so \
    && scripts/collect_licenses.sh /sailfin/share/licenses build/bin/sailfin build/lib/*.so \
    && cp LICENSE /sailfin/share/licenses/

# The container runtime brings the driver. Of the toolkit, only cuBLASLt and NCCL are loaded.
FROM ${BASE} AS nvidia
ARG CUDA=ON
RUN mkdir -p /cuda/lib && if [ "${CUDA}" != OFF ]; then \
      apt-get update -qq && apt-get install -qq --no-install-recommends python3-pip \
      && pip install --no-deps --only-binary :all: --target /wheels \
           'nvidia-cublas>=13.1,<14' 'nvidia-nccl-cu13>=2.28,<3' \
      && mv /wheels/nvidia/cu13/lib/libcublasLt.so.* /wheels/nvidia/nccl/lib/libnccl.so.* \
            /cuda/lib \
      && mv /wheels/*.dist-info /cuda; \
    fi

FROM ${BASE}
# UCX needs the drivers of RDMA cards. Some charts run `vllm serve`, whatever the image.
RUN apt-get update -qq \
    && apt-get install -qq --no-install-recommends ca-certificates ibverbs-providers libcurl4 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && useradd --uid 10001 --create-home sailfin \
    && install -d -o sailfin -g sailfin /models \
    && ln -s /opt/sailfin/bin/sailfin /usr/local/bin/sailfin \
    && ln -s /opt/sailfin/bin/sailfin /usr/local/bin/vllm
COPY --from=nvidia /cuda /usr/local/cuda
COPY --from=build /sailfin /opt/sailfin
ENV HF_HOME=/models NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["sailfin", "serve", "--host", "0.0.0.0"]
