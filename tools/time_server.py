"""Times llama-server under load, with our plugin and with the stock backend in turns.

Each client sends its next request when its last is answered. Prompts are random tokens, with
lengths spread evenly over a logarithmic scale, and both servers get the same ones. Nothing is
cached between requests, and sampling is the server's default. A rate is the generated tokens over
the whole time of a round, prompts included. docs/contributing.md says how to run this.
"""

import argparse
import json
import random
import shlex
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import IO, Any

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 300
# Ordinary tokens in any real vocabulary, and in the placeholder of the made-up models.
TOKENS = range(1000, 30000)
# The server rounds each slot's context to a multiple of this.
CONTEXT_STEP = 256
# So that one client too gets prompts of mixed lengths.
FEWEST_REQUESTS = 3
WARM_UP_TOKENS = 8
LOG_LINES = 15


class ServerError(Exception):
    pass


@dataclass(frozen=True)
class Workload:
    clients: int
    requests: int
    shortest: int
    longest: int
    generated: int

    def prompts(self, seed: int) -> list[list[int]]:
        """Every seed has the same lengths, so that rounds can be compared."""
        ratio, source = self.longest / self.shortest, random.Random(seed)
        places = [(index + 0.5) / self.requests for index in range(self.requests)]
        source.shuffle(places)
        return [source.choices(TOKENS, k=round(self.shortest * ratio**at)) for at in places]

    def server_options(self) -> list[str]:
        steps = (self.longest + self.generated) // CONTEXT_STEP + 1
        context = steps * CONTEXT_STEP * self.clients
        return f"-np {self.clients} -c {context} --cache-ram 0 --ctx-checkpoints 0".split()


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    log: IO[bytes]

    def error(self, what: str) -> ServerError:
        self.log.seek(0)
        tail = self.log.read().decode(errors="replace").splitlines()[-LOG_LINES:]
        return ServerError("\n".join([*tail, what]))

    def ask(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        connection = HTTPConnection(LOOPBACK, self.port, timeout=TIMEOUT_SECONDS)
        try:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        except (OSError, HTTPException) as error:
            raise self.error(f"{path} was not answered: {error}") from error
        finally:
            connection.close()
        if response.status != HTTPStatus.OK:
            raise self.error(f"{path} was refused: {text}")
        answer: dict[str, Any] = json.loads(text)
        return answer

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(ServerError):
                self.ask("/health")
                return
            time.sleep(0.05)
        raise self.error("the server did not start")

    def complete(self, prompt: list[int], generated: int) -> None:
        request = {
            "prompt": prompt,
            "n_predict": generated,
            "ignore_eos": True,
            "cache_prompt": False,
            "seed": prompt[0],
            "response_fields": ["timings"],
        }
        timings = self.ask("/completion", request)["timings"]
        done, asked = (timings["prompt_n"], timings["predicted_n"]), (len(prompt), generated)
        if done != asked:
            raise self.error(f"the server read and generated {done} tokens, not {asked}")

    def rate(self, work: Workload, seed: int) -> float:
        """Generated tokens per second, over one round."""
        prompts = work.prompts(seed)
        with ThreadPoolExecutor(work.clients) as clients:
            start = time.perf_counter()
            list(clients.map(lambda prompt: self.complete(prompt, work.generated), prompts))
            return work.requests * work.generated / (time.perf_counter() - start)


@contextmanager
def started(command: list[str]) -> Iterator[Server]:
    # Appending keeps the server's writes clear of our reads, with which they share an offset.
    with socket.socket() as reservation, tempfile.TemporaryFile("a+b") as log:
        # While it is bound the system gives the port to nobody else, but the server may share it.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((LOOPBACK, 0))
        port = reservation.getsockname()[1]
        line = [*command, "--host", LOOPBACK, "--port", str(port)]
        with subprocess.Popen(line, stdin=subprocess.DEVNULL, stderr=log) as process:
            try:
                yield Server(process, port, log)
            finally:
                process.terminate()
                try:
                    process.wait(10)
                except subprocess.TimeoutExpired:
                    process.kill()


def measure(commands: list[list[str]], work: Workload, rounds: int) -> list[list[float]]:
    """Each command's rate in each round. Their servers hold the model at the same time."""
    with ExitStack() as stack:
        servers = [stack.enter_context(started([*it, *work.server_options()])) for it in commands]
        for server in servers:
            server.wait_until_ready()
        for server in servers:
            server.rate(replace(work, generated=min(work.generated, WARM_UP_TOKENS)), seed=0)
        rates = [[server.rate(work, seed) for server in servers] for seed in range(1, rounds + 1)]
    return [list(column) for column in zip(*rates, strict=True)]


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("model", type=Path, help="a GGUF with a tokenizer")
    add("--ours", type=shlex.split, required=True, help="a llama-server command")
    add("--stock", type=shlex.split, help="another, to compare with")
    add("--clients", type=count, nargs="+", default=[1, 8, 32], help="each gets a slot")
    add("--requests", type=count, default=1, help="in a round, for each client")
    add("--shortest", type=count, default=32, help="tokens in a prompt")
    add("--longest", type=count, default=512, help="tokens in a prompt")
    add("--generated", type=count, default=64, help="tokens in an answer")
    add("--rounds", type=count, default=3, help="the median counts")
    args = parser.parse_args()
    if args.shortest > args.longest:
        parser.error("--shortest exceeds --longest")
    return args


def main() -> None:
    args = options()
    commands = [[*it, "-m", str(args.model)] for it in (args.ours, args.stock) if it]
    print(f"{args.model.stem}: clients | ours, tokens/s" + " | stock | ratio" * bool(args.stock))
    for clients in args.clients:
        requests = max(clients * args.requests, FEWEST_REQUESTS)
        work = Workload(clients, requests, args.shortest, args.longest, args.generated)
        try:
            sides = measure(commands, work, args.rounds)
        except (ServerError, OSError) as error:
            raise SystemExit(f"with {clients} clients: {error}") from error
        cells = [f"{statistics.median(it):.1f} ({min(it):.1f} to {max(it):.1f})" for it in sides]
        if args.stock:
            cells.append(f"{statistics.median(sides[0]) / statistics.median(sides[1]):.2f}")
        print(clients, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
