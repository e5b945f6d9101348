# From the repository's root:
#   docker build -f deploy/Dockerfile -t embedserve .
#   docker run -p 50051:50051 -v embedserve:/data embedserve    # with --gpus=all for the GPUs
# Callers need the token: EMBEDSERVE_TOKEN if that is set, or else the one made in /data/token.

FROM debian:13-slim AS build
COPY . /src
RUN --mount=type=cache,target=/root/.cache /src/deploy/build_image.sh /image

FROM debian:13-slim
COPY --from=build /image /opt/embedserve
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data embedserve \
    && install --directory --owner 10001 --group 10001 --mode 700 /data

# The CUDA runtime is linked statically. Where there are GPUs, the NVIDIA container toolkit reads
# these variables and mounts the driver; without it, the server runs on the CPU.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV PATH=/opt/embedserve/bin:$PATH
USER 10001:10001
VOLUME /data
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["embedctl", "--server=127.0.0.1:50051", "health"]
ENTRYPOINT ["embedserve", "--listen=0.0.0.0:50051", "--data_dir=/data"]
