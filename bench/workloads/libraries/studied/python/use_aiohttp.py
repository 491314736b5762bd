# requires: aiohttp==3.14.5
import asyncio

import aiohttp
from aiohttp import web

timeout = aiohttp.ClientTimeout(total=10)


async def upload(request):
    return web.json_response(dict(await request.post()))


async def main():
    app = web.Application()
    app.add_routes([web.post("/orders", upload)])
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}/orders"
        form = aiohttp.MultipartWriter("form-data")
        form.append("tea").set_content_disposition("form-data", name="item")
        async with aiohttp.ClientSession(timeout=timeout) as http, http.post(url, data=form) as res:
            return {"same": await res.json(), "fresh": [form.boundary]}
    finally:
        await runner.cleanup()


def handler(event, context):
    return asyncio.run(main())
