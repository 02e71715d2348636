"""The paper's ablations as settings of the one model."""

from tpcnet.core.config import ModelConfig
from tpcnet.export.flops import count_cost
from tpcnet.model import TPCNet

# The parts left out, then the paper's millions of parameters and "GFLOPs" (HVI, 256×256).
ABLATIONS = {
    "baseline": (("cam", "lfe", "rfe", "eq3", "eq4-5"), 1.65, 5.72),
    "+ CAM": (("lfe", "rfe", "eq3", "eq4-5"), 2.61, 8.32),
    "+ CAM + LFE": (("rfe", "eq3", "eq4-5"), 2.61, 8.46),
    "+ CAM + RFE": (("lfe", "eq3", "eq4-5"), 2.62, 8.55),
    "+ CAM + LFE + RFE": (("eq3", "eq4-5"), 2.62, 8.68),
    "without Eq. 3": (("eq3",), 2.62, 8.76),
    "without Eq. 4 and 5": (("eq4-5",), 2.62, 8.68),
    "full": ((), 2.62, 8.76),
}


def table() -> list[list[str]]:
    rows = [["variant", "--without", "parameters (M)", "paper", '"GFLOPs"', "paper"]]
    for name, (without, parameters, gflops) in ABLATIONS.items():
        cost = count_cost(TPCNet(ModelConfig("hvi", without=without)).eval(), (256, 256))
        figures = (cost.parameters / 1e6, parameters, cost.paper_gflops, gflops)
        rows.append([name, " ".join(without), *(f"{figure:.2f}" for figure in figures)])
    return rows
