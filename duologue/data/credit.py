"""The attribution for data in SOTOPIA's formats, whose files do not say who made them."""

PUBLISHED_CREDIT = (
    "Read from files in SOTOPIA's formats. The published ones are from SOTOPIA, by Xuhui Zhou, "
    "Hao Zhu, Leena Mathur, Ruohong Zhang, Haofei Yu, Zhengyang Qi, Louis-Philippe Morency, "
    "Yonatan Bisk, Daniel Fried, Graham Neubig and Maarten Sap (ICLR 2024, arXiv 2310.11667), and "
    "from SOTOPIA-π, by Ruiyi Wang, Haofei Yu, Wenxin Zhang, Zhengyang Qi, Maarten Sap, Graham "
    "Neubig, Yonatan Bisk and Hao Zhu (ACL 2024, arXiv 2403.08715). Treat those as CC BY-SA 4.0, "
    "and keep this credit with any copy."
)
