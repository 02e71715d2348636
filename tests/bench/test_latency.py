from tpcnet.backends import Choice
from tpcnet.bench.contenders import Contender
from tpcnet.bench.latency import Timing, best_stock
from tpcnet.parity.gates import Parity


def test_the_best_stock_path_is_stock_within_its_gate_and_on_the_same_device():
    def timing(variant, device, psnr, seconds):
        return Timing(
            Contender(variant, Choice("torch", device, "bf16")), Parity(0.1, psnr), [seconds]
        )

    timings = [
        timing("tpcnet", "cpu", 50, 1),
        timing("reference", "cuda", 50, 2),
        timing("plain export", "cpu", 44, 3),
        timing("reference, compiled", "cpu", 46, 4),
        timing("reference", "cpu", 50, 5),
    ]
    assert best_stock(timings, "cpu") is timings[3]
