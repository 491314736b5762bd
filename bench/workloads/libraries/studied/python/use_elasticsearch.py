# requires: elasticsearch==9.6.2
from elasticsearch import Elasticsearch
from elasticsearch.dsl import Search

client = Elasticsearch("http://127.0.0.1:9200", request_timeout=5)


def handler(event, context):
    search = Search(using=client, index="orders").query("match", item="tea")
    search = search.filter("range", total={"gte": 100}).sort("-placed")[:20]
    search.aggs.bucket("by_country", "terms", field="country").metric("sum", "sum", field="total")
    return {"same": client.transport.serializers.dumps(search.to_dict()).decode()}
