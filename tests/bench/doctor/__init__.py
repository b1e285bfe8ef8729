"""The parts of doctor_score.py."""
