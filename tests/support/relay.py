"""Usage: relay.py PATH PORT

Joins each connection to a Unix socket with one to a loopback port, until its input ends. A file
is visible from every network namespace, and a port is not.
"""

import asyncio
import contextlib
import sys


async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.closing(target), contextlib.suppress(ConnectionError):
        while data := await source.read(1 << 16):
            target.write(data)
            await target.drain()


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(sys.argv[2]))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def main() -> None:
    await asyncio.start_unix_server(relay, sys.argv[1])
    print(flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
