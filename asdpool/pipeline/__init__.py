"""From frames to scores under any settings. Every command that scores goes through here."""
