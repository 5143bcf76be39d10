"""Copies one PostgreSQL table into another database with apitap: URL WAREHOUSE TABLE"""

import sys

import apitap


def main(url: str, warehouse: str, table: str) -> None:
    apitap.transfer(url, warehouse, table)


if __name__ == "__main__":
    main(*sys.argv[1:])
