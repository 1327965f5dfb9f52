# One image for the head, the workers and the job. In the checkout's root:
#   docker build --file cluster/Dockerfile --tag duologue:0.1.0 .
# It has never been built, and Duologue has never run on its Python 3.12. It passes hadolint 2.15.1,
# and the step that lists the dependencies has been run, as has a build of the wheel.
# The devel image, since vLLM compiles kernels when it starts.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04

# KubeRay's probes call wget. Ubuntu drops old versions of its packages, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/duologue
ENV PATH=/opt/duologue/bin:$PATH

# The dependencies first, at pyproject.toml's versions, so that a change of code keeps this layer.
WORKDIR /src
COPY pyproject.toml .
RUN python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], *p['optional-dependencies']['vllm'], sep='\n')" > requirements.txt \
    && pip install --no-cache-dir --requirement requirements.txt
COPY . .
RUN pip install --no-cache-dir --no-deps .

# In token mode, a Ray node that was given no token refuses to start.
ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    VLLM_NO_USAGE_STATS=1 \
    HF_HUB_DISABLE_TELEMETRY=1
# The base image's own user, ubuntu.
USER 1000
WORKDIR /home/ubuntu
CMD ["duologue", "--help"]
