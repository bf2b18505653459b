#!/bin/bash
python3 -c "import shop.pricing"
