import numpy as np
import pytest

from napari_pat import PatError
from napari_pat.analysis.spectra import absorption, read_spectra


@pytest.mark.parametrize(
    ("name", "wavelength", "per_cm"),
    [
        ("HbO2", 800, 4.37),
        ("hb", 760, 2.303 * 1548.52 * 150 / 64_500),
        ("water", 970, 0.45),
        ("lipid", 430, 0.08216),
        ("melanin", 700, 1.7e12 * 700**-3.48),
        ("ICG", 810, 2.303 * 190_720e-6),
    ],
)
def test_published_values_are_all_per_metre(name, wavelength, per_cm):
    assert absorption(name, [wavelength]) == pytest.approx([100 * per_cm], rel=1e-3)


def test_nothing_is_extrapolated_or_invented():
    with pytest.raises(PatError, match="Hb covers 250 to 1000 nm, but not 1100 nm"):
        absorption("Hb", [800, 1100])
    with pytest.raises(PatError, match=r"no spectrum of 'gold'.*HbO2"):
        absorption("gold", [800])


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("nm,dye [1/cm]\n700,1.5\n800,2.5\n", None),
        ("Measured in May\n\nnm;dye [1/mm]\r\n800;0,25\r\n700;0,15\r\n", None),
        ("nm\tdye\n700\t150\n700\t150\n800\t250\n", "1/m"),
        ("dye [1/CM],WAVELENGTH,other [1/m]\n1.5,700,\n2.5,800,1\n", None),
        ("Wavelength (nm),dye (cm-1)\n700,1.5\n800,2.5\n", None),
    ],
)
def test_own_spectra_are_read_in_any_order_and_unit(tmp_path, text, unit):
    (path := tmp_path / "dye.csv").write_text(text)
    np.testing.assert_allclose(read_spectra(path, unit)["dye"].at([700, 750]), [150, 200])


def test_molar_extinction_is_converted_like_the_published_haemoglobin(tmp_path):
    (path := tmp_path / "own.csv").write_text("nm,hbo2 [1/(cm M)]\n800,816\n850,1058\n")
    np.testing.assert_allclose(read_spectra(path)["HbO2"].values, absorption("HbO2", [800, 850]), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nm,dye\n700,1\n800,2\n", "unit of 'dye'"),
        ("700,1\n800,2\n", "needs a header"),
        ("um,dye [1/m]\n0.7,1\n0.8,2\n", "wavelength is 0.7"),
    ],
)
def test_doubtful_spectra_are_refused(tmp_path, text, cause):
    (path := tmp_path / "dye.csv").write_text(text)
    with pytest.raises(PatError, match=cause):
        read_spectra(path)
