"""CaSiNo, the campsite negotiation of Chawla et al. (NAACL 2021)."""
