# One image for the scheduler, the workers, the study and the dashboard: Dask needs them to match.
FROM python:3.11-slim

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[cluster,gender-guesser]" \
    && rm -r /source \
    && python -c "from pathlib import Path; from factors.simulate import write_demo; write_demo(Path('/demo'))" \
    && useradd --create-home --uid 1000 tuner \
    && install --directory --owner tuner /store /compiled

USER 1000
WORKDIR /home/tuner
ENV TUNER_DIR=/store NUMBA_CACHE_DIR=/compiled
# Leaves the compiled code in the image, for containers on the same kind of processor.
RUN tuner run /demo/demo.toml --dir /tmp/demo --workers 1 && rm -r /tmp/demo
CMD ["tuner", "--help"]
