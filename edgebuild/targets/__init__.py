"""Cores, boards, platforms and RIOT: what code is built for."""
