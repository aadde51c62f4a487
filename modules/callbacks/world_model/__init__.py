"""The dynamics ensemble of MBPO and MBSAC."""
