"""The reproduction of Ibn Khedher and Rezzoug (ICAART 2021)."""
