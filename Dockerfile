FROM python:3.13-slim
COPY pyproject.toml constraints.txt README.md LICENSE /plainloop/
COPY src /plainloop/src
RUN pip install --no-cache-dir --constraint /plainloop/constraints.txt '/plainloop[server,cluster,otel]' \
    && useradd --create-home agent
USER agent
WORKDIR /home/agent
EXPOSE 8000
ENTRYPOINT ["plainloop"]
CMD ["serve", "--agent", "/app/app.py", "--host", "0.0.0.0"]
