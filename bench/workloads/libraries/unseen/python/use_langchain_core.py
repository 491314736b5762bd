# requires: langchain-core==1.9.8
from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough

prompt = ChatPromptTemplate([("system", "Answer in JSON."), ("human", "Where is order {order}?")])
model = FakeListChatModel(responses=['{"status": "shipped"}'])
chain = prompt | model | {"message": RunnablePassthrough(), "parsed": JsonOutputParser()}


def handler(event, context):
    result = chain.invoke({"order": 42})
    return {"same": result["parsed"], "fresh": [result["message"].id]}
