"""Divisions that partition only goods or only chores among equally entitled agents."""
