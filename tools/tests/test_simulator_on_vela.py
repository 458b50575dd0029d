from tools.simulator_on_vela import NO_SOURCE, cases, examine


def test_a_slice_of_the_campaign(corpus):
    expected = {
        "resnet8 without softmax": "bit-exact",
        "keyword_scrambled": "bit-exact",
        "mnist_lstm without softmax": "bit-exact",
        "mww_okay_nabu_v2": "bit-exact",
        "resnet8.tflite": "bit-exact",
        "mww_okay_nabu_v2.tflite": "not simulated",
        "compiled/person_detect_vela": "bit-exact",
        "compiled/face_landmark_vela_imx93": NO_SOURCE,
        "compiled/selfie_segmenter_vela_imx93": "Vela's fault",
    }
    chosen = {case.name: case for case in cases(corpus) if case.name in expected}
    assert {name: examine(case)["result"] for name, case in chosen.items()} == expected
