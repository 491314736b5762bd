# requires: sqlalchemy==2.1.10 psycopg2-binary==2.9.13
from sqlalchemy import String, create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

engine = create_engine("postgresql+psycopg2://app@127.0.0.1/shop", pool_size=1, pool_pre_ping=True)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str] = mapped_column(String(50))
    total: Mapped[int]


def handler(event, context):
    query = select(Order.customer, func.sum(Order.total)).where(Order.total > 10)
    compiled = query.group_by(Order.customer).limit(5).compile(engine)
    return {"same": {"sql": str(compiled), "params": compiled.params}}
