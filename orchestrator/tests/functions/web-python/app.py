"""A FastAPI app behind Mangum."""

from fastapi import FastAPI, Request, Response
from mangum import Mangum

app = FastAPI()


@app.get("/items/{name}")
def item(name: str, request: Request, response: Response):
    response.set_cookie("a", "1")
    response.set_cookie("b", "2")
    tags = request.query_params.getlist("tag")
    return {"name": name, "tags": tags, "who": request.cookies.get("who")}


@app.post("/reverse")
async def reverse(request: Request):
    return Response((await request.body())[::-1], 201, media_type="application/octet-stream")


@app.get("/old")
def old():
    return Response(status_code=307, headers={"location": "/items/new"})


handler = Mangum(app, lifespan="off")
